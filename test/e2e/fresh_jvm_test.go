//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// javaRuntime is an image that has Java.
type javaRuntime struct {
	image, program string
	// libraries is the directory of the JVM's own libraries, as a layer names it.
	libraries string
}

var oldestJava = javaRuntimes[0]

// quickCompiler leaves out the JVM's optimizing compiler, on which a process that lives for seconds spends most of its CPU time.
const quickCompiler = "-XX:TieredStopAtLevel=1"

// compileJava returns a directory of the test's own with the classes of the programs in testdata. A node compiles them once.
func compileJava(t *testing.T) (classes string) {
	compiled := filepath.Join(t.TempDir(), "classes")
	kept := filepath.Join(os.TempDir(), "java-classes")
	if _, err := os.Stat(kept); err != nil {
		sources, err := filepath.Glob("testdata/jvm/*.java")
		require.NoError(t, err)
		require.NoError(t, os.Mkdir(compiled, 0o755))
		mustRun(t, node.Tool("jdk-debian", "bin/javac"), append([]string{"-J" + quickCompiler, "--release", "8", "-d", compiled}, sources...)...)
		require.NoError(t, os.Rename(compiled, kept))
	}
	return copyOf(t, kept)
}

// javaPod runs a program from testdata. Its heap is small, so that checkpoints are too.
func javaPod(t *testing.T, java javaRuntime, classes string, args ...string) *pod {
	p := newPod(t)
	p.add("app", java.image, append([]string{java.program, "-Xmx32m", "-XX:+UseSerialGC", quickCompiler, "-cp", "/classes"}, args...)...)
	p.mount("app", classes, "/classes").Readonly = true
	return p
}

func forEachJava(t *testing.T, test func(t *testing.T, java javaRuntime, classes string)) {
	classes := compileJava(t)
	for _, java := range javaRuntimes {
		t.Run(java.image, func(t *testing.T) { test(t, java, classes) })
	}
}

func TestJavaClonesDrawTheirOwnNumbers(t *testing.T) {
	forEachJava(t, func(t *testing.T, java javaRuntime, classes string) {
		family := captureForClones(t, javaPod(t, java, classes, "Draws"))
		require.Empty(t, repeating(t, family.drawFromAll(cloneCount, draw)))
		inspected := mustRun(t, node.Binary(), "checkpoints", "inspect", "family", family.configFlag)
		require.Contains(t, inspected, "fresh in each clone: Java's SecureRandom and Math.random\n")
	})
}

func TestJavaCopiesRepeatTheirNumbers(t *testing.T) {
	forEachJava(t, func(t *testing.T, java javaRuntime, classes string) {
		source := javaPod(t, java, classes, "Draws").run()
		source.awaitLog("app", "ready")
		want := []string{
			"Math.random", "StrictMath.random", "ThreadLocalRandom", "SHA1PRNG used", "SHA1PRNG unused", "SHA1PRNG new",
			"SHA1PRNG seeded after use", "SHA1PRNG with a generated seed", "SHA1PRNG with a seed from before the capture",
		}
		if java.image != "java8" {
			want = append(want, "DRBG used", "DRBG unused", "DRBG new")
		}
		require.Subset(t, repeating(t, drawFromCopies(source, draw)), want)
	})
}

func TestJavaHookKeepsSeededSequencesAndProviders(t *testing.T) {
	forEachJava(t, func(t *testing.T, java javaRuntime, classes string) {
		family := captureForClones(t, javaPod(t, java, classes, "Unchanged"))
		withoutHook := javaPod(t, java, classes, "Unchanged").run()
		withoutHook.awaitLog("app", "ready")
		want := draw(withoutHook)
		require.Equal(t, []draws{want, want}, family.drawFromAll(1, draw))
	})
}

func TestJavaCloneSeesItsOwnEnvironment(t *testing.T) {
	forEachJava(t, func(t *testing.T, java javaRuntime, classes string) {
		source := javaPod(t, java, classes, "Variables", "HOSTNAME", "POD", "GONE", "ADDED", "BY_SCRIPT", "SAME")
		app := source.container("app")
		app.Command = append([]string{"env", "BY_SCRIPT=script"}, app.Command...)
		family := captureForClones(t, source.setEnv("app", "POD", "old", "GONE", "old", "BY_SCRIPT", "old", "SAME", "same"))

		clone := family.newClone().setEnv("app", "POD", "a=b", "ADDED", "new", "BY_SCRIPT", "new", "SAME", "same")
		clone.annotate("may-differ", "POD,GONE,ADDED,BY_SCRIPT").run()
		want := []string{clone.config.GetHostname(), "a=b", "null", "new", "script", "same"}
		require.Equal(t, draws{"getenv": want, "copy of an early map": want, "ProcessBuilder": want}, draw(clone))
		require.Equal(t, []string{source.config.GetHostname(), "old", "old", "null", "script", "same"}, draw(source)["getenv"])
	})
}

func TestJavaHookLivesBesideThePodsOwnAgent(t *testing.T) {
	classes := compileJava(t)
	writeFile(t, classes+"/weaver.jar", readFile(t, node.Tool("aspectj", "usr/share/java/aspectjweaver.jar")))
	writeFile(t, classes+"/META-INF/aop.xml", `<aspectj><weaver options="-verbose"/></aspectj>`)
	source := javaPod(t, oldestJava, classes, "Draws")
	source.setEnv("app", "JAVA_TOOL_OPTIONS", "-javaagent:/classes/weaver.jar -Daj.weaving.verbose=true")
	family := captureForClones(t, source)

	lines, err := n.LogLines(ctx(t), source.ids["app"])
	require.NoError(t, err)
	require.Contains(t, strings.Join(lines, "\n"), "using configuration /classes/META-INF/aop.xml")
	require.Empty(t, repeating(t, family.drawFromAll(2, draw)))
}

func TestJavaThatCannotLoadAgentsStillStarts(t *testing.T) {
	const image = "java-without-instrument"
	require.NoError(t, n.Registry.AddFrom(image, oldestJava.image, node.Layer(node.File{Name: oldestJava.libraries + "/.wh.libinstrument.so"})))
	_, err := n.Images.PullImage(ctx(t), &cri.PullImageRequest{Image: &cri.ImageSpec{Image: node.Image(image)}})
	require.NoError(t, err)
	pulled.Store(image, func() error { return nil })

	family := captureForClones(t, javaPod(t, javaRuntime{image: image, program: oldestJava.program}, compileJava(t), "Variables", "JAVA_TOOL_OPTIONS"))
	require.Equal(t, []string{"null"}, draw(family.newClone().run())["getenv"])
}

func TestJavaStartsWhenTheHookFails(t *testing.T) {
	// A security manager denies the hook a class loader.
	classes := compileJava(t)
	writeFile(t, classes+"/policy", `grant codeBase "file:/classes/" { permission java.security.AllPermission; };`)
	source := javaPod(t, oldestJava, classes, "-Djava.security.manager", "-Djava.security.policy=/classes/policy", "Draws")
	family := captureForClones(t, source)
	require.Contains(t, repeating(t, family.drawFromAll(1, draw)), "Math.random")
	inspected := mustRun(t, node.Binary(), "checkpoints", "inspect", "family", family.configFlag)
	require.Contains(t, inspected, "Java's SecureRandom and Math.random (no runtime hook)")
}
