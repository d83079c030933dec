package known

import "regexp"

// FileUse says why a file in a volume holds no state.
type FileUse string

const (
	// Log files are written, and never read back.
	Log FileUse = "log"
	// Cache files are made from others, and are checked before each use.
	Cache FileUse = "cache"
	// Transient files belong to one process, and its successor would make them anew.
	Transient FileUse = "transient"
)

// useRows match a path in a container. The first that does counts.
var useRows = []struct {
	pattern *regexp.Regexp
	use     FileUse
	reason  string
}{
	{regexp.MustCompile(`/hsperfdata_[^/]+(/\d+)?$`), Transient, "HotSpot's counters, in a file that is named after its process"},
	{regexp.MustCompile(`/clr-debug-pipe-\d+-\d+-(in|out)$`), Transient, ".NET's pipes for a debugger"},
	{regexp.MustCompile(`/work/(Catalina|Tomcat)/[^/]+/[^/]+/org(/apache(/jsp(/.*)?)?)?$`), Cache, "Tomcat compiles a JSP when it is first asked for"},
	{regexp.MustCompile(`/tomcat(-docbase)?\.\d+\.\d+(/work(/[^/]+){0,3})?$`), Transient, "Spring Boot gives each embedded Tomcat directories with a random name"},
	{regexp.MustCompile(`/__pycache__(/[^/]+\.pyc)?$`), Cache, "Python compares each with its source"},
	{regexp.MustCompile(`(/logs?|^/var/log/[^/]+)/(catalina|localhost|manager|host-manager)\.(out|[\d-]+\.log)$`), Log, "Tomcat's own"},
	{regexp.MustCompile(`(/logs?|^/var/log/[^/]+)/([^/]*[._-])?(access|error|gc)[._-]log([._-][\d._-]+)?(\.txt|\.gz)?$`), Log, "a web server's or the JVM's. Any other name there could be that of a journal."},
	{regexp.MustCompile(`/logs?$`), Log, "the directory of those"},
}

// UseOf is empty for a file that may hold state.
func UseOf(path string) FileUse {
	for _, row := range useRows {
		if row.pattern.MatchString(path) {
			return row.use
		}
	}
	return ""
}
