package identity

import (
	"regexp"
	"slices"
	"strings"

	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

var (
	serviceSuffix  = regexp.MustCompile(`^_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)$`)
	serviceAddress = regexp.MustCompile(`^(tcp|udp|sctp)://`)
)

// FixedEnvironment drops the variables that may differ from pod to pod: those declared, and those of Services. One counts as a
// Service's only among the set that kubelet makes, so a DB_PORT of the user's does not.
func FixedEnvironment(request podspec.Request, environment []string) []string {
	values := map[string]string{}
	for _, entry := range environment {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	isService := func(prefix string) bool {
		_, hasHost := values[prefix+"_SERVICE_HOST"]
		return hasHost && serviceAddress.MatchString(values[prefix+"_PORT"])
	}
	return slices.DeleteFunc(slices.Clone(environment), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		const maxServiceName = 253
		for i := range min(len(name), maxServiceName+1) {
			if name[i] == '_' && isService(name[:i]) && serviceSuffix.MatchString(name[i:]) {
				return true
			}
		}
		return slices.Contains(request.MayDiffer, name)
	})
}
