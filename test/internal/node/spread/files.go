package spread

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// sourceFile has the chosen tests that one file defines.
type sourceFile struct {
	name  string
	tests []string
}

var testDefinition = regexp.MustCompile(`(?m)^func (Test\w*)\(`)

// chosenFiles groups the tests that -run chooses. The files named in first lead, in that order.
func chosenFiles(first []string) (files []sourceFile, _ error) {
	listed, err := exec.Command(os.Args[0], "-test.list", cmp.Or(flagValue("run"), ".")).Output()
	if err != nil {
		return nil, fmt.Errorf("list the tests: %w", err)
	}
	definedIn, err := definitions(first)
	if err != nil {
		return nil, err
	}
	for test := range strings.FieldsSeq(string(listed)) {
		if !strings.HasPrefix(test, "Test") {
			continue
		}
		i := slices.IndexFunc(files, func(file sourceFile) bool { return file.name == definedIn[test] })
		if i < 0 {
			i, files = len(files), append(files, sourceFile{name: definedIn[test]})
		}
		files[i].tests = append(files[i].tests, test)
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("no test matches %q", flagValue("run"))
	}
	rank := func(file sourceFile) int {
		if i := slices.Index(first, file.name); i >= 0 {
			return i
		}
		return len(first)
	}
	slices.SortStableFunc(files, func(a, b sourceFile) int { return rank(a) - rank(b) })
	return files, nil
}

// definitions returns each test's file in the working directory, which go test makes the package's. The required files must exist.
func definitions(required []string) (map[string]string, error) {
	names, _ := filepath.Glob("*_test.go") // The pattern is valid.
	definedIn := map[string]string{}
	for _, name := range slices.Concat(required, names) {
		source, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		for _, match := range testDefinition.FindAllSubmatch(source, -1) {
			definedIn[string(match[1])] = name
		}
	}
	return definedIn, nil
}
