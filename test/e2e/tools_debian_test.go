//go:build e2e && !conda

package e2e

import "runtime"

// Without the build tag conda, the tests use only what Debian has. Its one Java comes with Tomcat.
var (
	javaRuntimes = []javaRuntime{{
		image:     "tomcat",
		program:   "/usr/lib/jvm/default-java/bin/java",
		libraries: "usr/lib/jvm/java-21-openjdk-" + runtime.GOARCH + "/lib",
	}}
	libcryptoTools = []string{"libcrypto-debian"}
)

// otherOpenSSLVersions is empty, because Debian has only the version that Python uses.
const otherOpenSSLVersions = ""
