//go:build e2e

package e2e

import (
	"archive/zip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"time"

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
func compileJava(t testing.TB) (classes string) {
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
func javaPod(t testing.TB, java javaRuntime, classes string, args ...string) *pod {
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
		require.Empty(t, repeating(t, family.drawFromAll(4, draw)))
		inspected := mustRun(t, node.Binary(), "checkpoints", "inspect", "family", family.configFlag)
		require.Contains(t, inspected, "renewed      Java's unseeded generators\n")
	})
}

func TestJavaCopiesRepeatTheirNumbers(t *testing.T) {
	forEachJava(t, func(t *testing.T, java javaRuntime, classes string) {
		source := javaPod(t, java, classes, "Draws").run()
		source.awaitLog("app", "ready")
		want := []string{
			"Math.random", "StrictMath.random", "ThreadLocalRandom", "ThreadLocalRandom's Gaussians", "ThreadLocalRandom in another thread",
			"Random", "Random unused", "Random's subclass", "Random's Gaussians", "shuffle",
			"SplittableRandom", "SplittableRandom split", "SplittableRandom new", "SHA1PRNG used", "SHA1PRNG unused", "SHA1PRNG new",
			"SHA1PRNG seeded after use", "SHA1PRNG with a generated seed", "SHA1PRNG with a seed from before the capture",
		}
		if java.image != "java8" {
			want = append(want, "DRBG used", "DRBG unused", "DRBG new", "L32X64MixRandom of a factory", "Xoshiro256PlusPlus new of a factory")
		}
		require.Subset(t, repeating(t, drawFromCopies(source, draw)), want)
	})
}

func TestJavaHookKeepsSeededSequencesAndProviders(t *testing.T) {
	forEachJava(t, func(t *testing.T, java javaRuntime, classes string) {
		// The JVM checks the JDK's own classes too, and so the hook's patches.
		family := captureForClones(t, javaPod(t, java, classes, "-XX:+UnlockDiagnosticVMOptions", "-XX:+BytecodeVerificationLocal", "Unchanged"))
		withoutHook := javaPod(t, java, classes, "Unchanged").run()
		withoutHook.awaitLog("app", "ready")
		want := draw(withoutHook)
		require.Equal(t, []string{"main"}, want["security setting"])
		require.Equal(t, []draws{want, want}, family.drawFromAll(1, draw))
	})
}

// observedCallers returns "INPUT PACKAGE CALLER" for each line that the hook has written.
func observedCallers(p *pod) (callers []string) {
	for line := range strings.Lines(p.sh("app", "cat /dev/cri-shim/observed")) {
		callers = append(callers, strings.Join(strings.Fields(line)[1:], " "))
	}
	return callers
}

// askingPod runs Asks. The pod adds its address to its hosts file, as kubelet would.
func askingPod(t *testing.T, java javaRuntime, classes string, ways ...string) *pod {
	p := javaPod(t, java, classes, append([]string{"Asks"}, ways...)...)
	app := p.container("app")
	const script = `echo "$(ip -4 -o address show eth0 | sed 's,.* inet \([^/]*\).*,\1,') $(hostname) own-address" >>/etc/hosts; exec "$@"`
	app.Command = append([]string{"sh", "-ec", script, "sh"}, app.Command...)
	return p
}

func TestJavaHookNamesWhoAsks(t *testing.T) {
	inputs := map[string][]string{
		"hostname": {"localHost", "jvmName", "variable", "copyOfVariables"},
		"address":  {"localHost", "interfaceAddresses", "hardwareAddress", "socketAddress"},
		"random": {
			"secureRandom", "secureSeed", "uuid", "key", "random", "splittableRandom", "threadLocalRandom", "mathRandom", "shuffle",
			"seedFromMillis", "seedFromSeconds", "interrupted",
		},
	}
	ways := []string{"subclassWithItsOwnSeed", "file"}
	want := []string{"random Asks Asks$OwnSeed.<init>", "hostname java java"}
	for input, methods := range inputs {
		ways = append(ways, methods...)
		for _, method := range methods {
			want = append(want, input+" Asks Asks."+method)
		}
	}
	forEachJava(t, func(t *testing.T, java javaRuntime, classes string) {
		family := captureForClones(t, askingPod(t, java, classes, append(ways, "localHost")...))
		require.ElementsMatch(t, want, observedCallers(family.source))
		for input := range inputs {
			require.Contains(t, family.report, input+":Asks")
		}

		// With this clock, the JDK's cache of the source's name has not expired.
		clone := family.newClone().annotate("restore-clock", "continue")
		clone.run().sh("app", "echo 127.0.0.1 $(hostname) >>/etc/hosts")
		require.Equal(t, draws{"name": {clone.config.GetHostname()}}, draw(clone))
		require.NotContains(t, clone.sh("app", "cat /dev/cri-shim/observed"), "afterStart")
	})
}

func TestJavaHookLimitsItsObserving(t *testing.T) {
	allowWarmStarts(t)
	p := askingPod(t, oldestJava, compileJava(t), "manyDraws", "uuid", "variable").annotate("warm-start", "manual").run()
	p.awaitLog("app", "ready")
	want := []string{"random Asks Asks.manyDraws", "random unnamed-java-callers unnamed-java-callers", "hostname Asks Asks.variable"}
	require.Equal(t, want, observedCallers(p))

	// The hook looks for this file ten times a second at most.
	p.sh("app", "rm /dev/cri-shim/observing; sleep 0.1")
	draw(p)
	require.Equal(t, want, observedCallers(p))
}

// skippedPeriods returns the length of each gap between the periods in which a task ran.
func skippedPeriods(t *testing.T, periods []string) (gaps []int) {
	previous := -1
	for _, text := range periods {
		period, err := strconv.Atoi(text)
		require.NoError(t, err)
		if period != previous+1 {
			gaps = append(gaps, period-previous-1)
		}
		previous = period
	}
	return gaps
}

func ratesPod(t *testing.T, java javaRuntime, classes string) *pod {
	writeFile(t, classes+"/netty.jar", readFile(t, node.Tool("netty", "usr/share/java/netty-common.jar")))
	return javaPod(t, java, classes, "-cp", "/classes:/classes/netty.jar", "Rates")
}

func TestJavaCloneMakesUpOneRunAtMost(t *testing.T) {
	const period, age = 50 * time.Millisecond, time.Second
	forEachJava(t, func(t *testing.T, java javaRuntime, classes string) {
		family := captureForClones(t, ratesPod(t, java, classes))
		time.Sleep(age)
		inClone, inSource := draw(family.newClone().run()), draw(family.source)
		tasks := []string{"Timer", "executor", "Netty"}
		if java.image == "java25" {
			tasks = append(tasks, "pool")
		}
		for _, task := range tasks {
			// Each task also falls behind by itself, and then catches up as it always does.
			gaps := skippedPeriods(t, inClone[task])
			require.Len(t, gaps, 1, task)
			require.GreaterOrEqual(t, gaps[0], int(age/period)-1, task)
			for _, periods := range [][]string{inSource[task], inClone["new "+task]} {
				require.NotEmpty(t, periods, task)
				require.Empty(t, skippedPeriods(t, periods), task)
			}
		}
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

func jarWithManifest(t *testing.T, manifest string) string {
	var jar strings.Builder
	archive := zip.NewWriter(&jar)
	require.NoError(t, archive.AddFS(fstest.MapFS{"META-INF/MANIFEST.MF": {Data: []byte(manifest)}}))
	require.NoError(t, archive.Close())
	return jar.String()
}

func TestJavaHookLivesBesideThePodsOwnAgent(t *testing.T) {
	classes := compileJava(t)
	writeFile(t, classes+"/weaver.jar", readFile(t, node.Tool("aspectj", "usr/share/java/aspectjweaver.jar")))
	writeFile(t, classes+"/META-INF/aop.xml", `<aspectj><weaver options="-verbose"/></aspectj>`)
	writeFile(t, classes+"/retransformer.jar", jarWithManifest(t, "Premain-Class: Retransformer\nCan-Retransform-Classes: true\n"))
	source := javaPod(t, oldestJava, classes, "-javaagent:/classes/retransformer.jar", "Draws")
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

	configFlag := allowWarmStarts(t)
	p := javaPod(t, javaRuntime{image: image, program: oldestJava.program}, compileJava(t), "Variables")
	p.annotate("warm-start", "manual").run().awaitLog("app", "ready")
	require.Contains(t, p.listedFindings(configFlag), "random:java")
}

func TestJavaStartsWhenTheHookFails(t *testing.T) {
	// A security manager denies the hook a class loader.
	classes := compileJava(t)
	writeFile(t, classes+"/policy", `grant codeBase "file:/classes/" { permission java.security.AllPermission; };
		grant codeBase "jrt:/jdk.random" { permission java.security.AllPermission; };`)
	source := javaPod(t, oldestJava, classes, "-Djava.security.manager", "-Djava.security.policy=/classes/policy", "Draws")
	family := captureForClones(t, source)
	require.Contains(t, repeating(t, family.drawFromAll(1, draw)), "Math.random")
	require.Contains(t, source.listedFindings(family.configFlag), "random:java")
}

func TestJavaHookThatCannotReportIsAFinding(t *testing.T) {
	configFlag := allowWarmStarts(t)
	p := askingPod(t, oldestJava, compileJava(t), "uuid")
	app := p.container("app")
	app.Command = append([]string{"sh", "-ec", `mv /dev/cri-shim/observed /tmp; exec "$@"`, "sh"}, app.Command...)
	p.annotate("warm-start", "manual").run().awaitLog("app", "ready")
	p.sh("app", "test ! -e /dev/cri-shim/observed && mv /tmp/observed /dev/cri-shim")
	require.Contains(t, p.listedFindings(configFlag), "random:java")
}

func TestJavaThatMovesMakesUpOneRunAtMost(t *testing.T) {
	agent := allowMoves(t, newLink(t).flags)
	source := ratesPod(t, oldestJava, compileJava(t)).moving().run()
	source.awaitLog("app", "ready")
	agent.evict(source)
	time.Sleep(time.Second)
	inSuccessor := draw(agent.successorOf(source).run())
	for _, task := range []string{"Timer", "executor", "Netty"} {
		require.Len(t, skippedPeriods(t, inSuccessor[task]), 1, task)
	}
}
