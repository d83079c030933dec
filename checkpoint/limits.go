package checkpoint

import (
	"errors"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// Limits bound a node's checkpoints.
type Limits struct {
	// Parallel is how many may be taken at once.
	Parallel int
	// Volumes bounds the volumes in one, unless its request says otherwise.
	Volumes Size
	Store   store.Limits
}

// Size is a number of bytes, spelled as in Kubernetes. It serves as a flag's value.
type Size int64

// A large exponent would make a short quantity take minutes to evaluate, and "m" means thousandths.
var sizeSyntax = regexp.MustCompile(`^[0-9.]{1,20}([KMGT]i|[kMGT]|[eE]\d{1,2})?$`)

// Set parses a size.
func (s *Size) Set(text string) error {
	if sizeSyntax.MatchString(text) {
		if quantity, err := resource.ParseQuantity(text); err == nil && quantity.CmpInt64(1<<50) <= 0 {
			*s = Size(quantity.Value())
			return nil
		}
	}
	return errors.New("it must be a size such as 8Gi")
}

func (s *Size) String() string { return resource.NewQuantity(int64(*s), resource.BinarySI).String() }

// Type names the kind of value in a command's help.
func (*Size) Type() string { return "size" }
