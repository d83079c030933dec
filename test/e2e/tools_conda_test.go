//go:build e2e && conda

package e2e

// With the build tag conda, the tests in test/lists/conda.txt use the oldest and the newest Java and OpenSSL, which Debian lacks.
var (
	javaRuntimes = []javaRuntime{
		{image: "java8", program: "java", libraries: "opt/java/lib/amd64"},
		{image: "java25", program: "java", libraries: "opt/java/lib"},
	}
	libcryptoTools = []string{"libcrypto-debian", "libcrypto-conda"}
)

// otherOpenSSLVersions is the part of useLibraries that adds the generators of OpenSSL 4 and 1.1.
const otherOpenSSLVersions = `
add_openssl('libcrypto-conda/openssl-4.0.1')
# In 1.1.1, RAND_bytes mixes in the time, which hides that the state is shared and does not make it secret.
old = load('libcrypto-conda/openssl-1.1.1w')
for which in old.RAND_DRBG_get0_public, old.RAND_DRBG_get0_private:
    which.restype = ctypes.c_void_p
    generators[which.__name__] = lambda which=which: filled(lambda *args: old.RAND_DRBG_generate(ctypes.c_void_p(which()), *args, 0, None, 0))`
