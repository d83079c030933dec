package podspec

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cri-shim/cri-shim/server/internal/ready"
)

const (
	maxActionBytes = 4096
	// shellCharacters mean something to a shell, and would reach a command unchanged.
	shellCharacters = "\"'`$|&;<>\\*\n"
	commandExample  = `exec:["sh", "-c", "SCRIPT"]`
)

// kindPrefix matches the word before the colon, which as in a ready signal may be a space.
var kindPrefix = regexp.MustCompile(`(?i)^(exec|https?)(?:\s*:|\s|$)`)

// Action is what a hook does. It is a request unless it has a command.
type Action struct {
	Command []string
	Request ready.Signal
}

// IsCommand reports whether the action is run in a container.
func (a Action) IsCommand() bool { return a.Command != nil }

func (a Action) equals(other Action) bool {
	return a.Request == other.Request && slices.Equal(a.Command, other.Command)
}

func parseAction(text string) (Action, error) {
	text = strings.TrimSpace(text)
	if len(text) > maxActionBytes {
		return Action{}, fmt.Errorf("it is over %d bytes long; put the script in a file", maxActionBytes)
	}
	match := kindPrefix.FindStringSubmatch(text)
	switch {
	case strings.HasPrefix(text, "["):
		return parseCommand(text)
	case match == nil:
		return Action{}, errors.New("it is neither a request nor a command; write http:PORT/PATH, https:PORT/PATH or exec:COMMAND")
	case strings.EqualFold(match[1], "exec"):
		return parseCommand(strings.TrimSpace(text[len(match[0]):]))
	}
	return parseHTTPAction(text)
}

func parseHTTPAction(text string) (Action, error) {
	// The parser's errors quote what it was given, so it sees the text without user and query first.
	withoutQuery, _, _ := strings.Cut(text, "?")
	_, afterSlashes, isURL := strings.Cut(withoutQuery, "://")
	authority, _, _ := strings.Cut(afterSlashes, "/")
	if isURL && strings.Contains(authority, "@") {
		return Action{}, errors.New("it has a user and a host, and cri-shim always asks the pod itself; write http:PORT/PATH")
	}
	if _, err := ready.Parse(withoutQuery); err != nil {
		return Action{}, err
	}
	request, err := ready.Parse(text)
	return Action{Request: request}, err
}

func parseCommand(text string) (Action, error) {
	command := strings.Fields(text)
	if strings.HasPrefix(text, "[") {
		if json.Unmarshal([]byte(text), &command) != nil {
			return Action{}, errors.New("its command is not a JSON list of strings; write one such as " + commandExample)
		}
	} else if i := strings.IndexAny(text, shellCharacters); i >= 0 {
		return Action{}, fmt.Errorf("its command has the character %q, and no shell reads it; write a list such as %s", text[i], commandExample)
	}
	if len(command) == 0 || command[0] == "" {
		return Action{}, errors.New("it has no command; write one such as exec:/app/rotate --now")
	}
	return Action{Command: command}, nil
}
