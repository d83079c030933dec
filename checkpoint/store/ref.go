package store

import (
	"regexp"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Both are safe as a file's name, and as a repository's name and a tag in a registry.
var (
	namespaceSyntax = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	nameSyntax      = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,127}$`)
)

// Ref names a checkpoint.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r Ref) String() string { return r.Namespace + "/" + r.Name }

// Check refuses what is not a plain name.
func (r Ref) Check() error {
	if !namespaceSyntax.MatchString(r.Namespace) {
		return fault.New(codes.InvalidArgument, "%.100q is not the name of a Kubernetes namespace", r.Namespace)
	}
	if !nameSyntax.MatchString(r.Name) {
		return fault.New(codes.InvalidArgument, "%.200q is not a checkpoint's name; use up to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit", r.Name)
	}
	return nil
}
