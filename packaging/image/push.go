package main

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const maxTagLength = 128

var notAllowedInTag = regexp.MustCompile(`^[.-]|[^\w.-]`)

// tagOf replaces what a tag cannot have with underscores, as Helm does with a version's plus sign.
func tagOf(version string) string {
	tag := notAllowedInTag.ReplaceAllString(version, "_")
	return tag[:min(len(tag), maxTagLength)]
}

// push takes its credentials from Docker's configuration.
func push(index v1.ImageIndex, destination, tag string) (name.Tag, error) {
	// Without strict validation, a name that lacks a registry would mean Docker's.
	nameOptions := []name.Option{name.StrictValidation}
	var transport http.RoundTripper = tlsOnly{}
	destination, isPlain := strings.CutPrefix(destination, "http://")
	if isPlain {
		nameOptions = append(nameOptions, name.Insecure)
		transport = remote.DefaultTransport
	}
	repository, err := name.NewRepository(destination, nameOptions...)
	if err != nil {
		return name.Tag{}, fmt.Errorf("%w; write it as registry.example/cri-shim, without a tag", err)
	}
	reference := repository.Tag(tag)
	return reference, remote.WriteIndex(reference, index, remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(transport))
}

// tlsOnly keeps the library from falling back to plain HTTP for a private address, and sending credentials that way.
type tlsOnly struct{}

func (tlsOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" {
		return nil, errors.New("for a registry without TLS, put http:// before its name")
	}
	return remote.DefaultTransport.RoundTrip(req)
}
