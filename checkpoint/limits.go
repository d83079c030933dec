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

// Size is a number of bytes, spelled as in Kubernetes.
type Size int64

const maxSizeBytes = 1 << 50

// sizeSyntax is narrower than a quantity's: a large exponent would take minutes to evaluate, and "m" means thousandths.
var sizeSyntax = regexp.MustCompile(`^[0-9.]{1,20}([KMGTP]i|[kMGTP]|[eE]\d{1,2})?$`)

var errNotASize = errors.New("it must be a size such as 8Gi")

// Set parses a size. A number without a unit is bytes.
func (s *Size) Set(text string) error {
	if !sizeSyntax.MatchString(text) {
		return errNotASize
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.CmpInt64(maxSizeBytes) > 0 {
		return errNotASize
	}
	*s = Size(quantity.Value())
	return nil
}

func (s *Size) String() string { return resource.NewQuantity(int64(*s), resource.BinarySI).String() }
