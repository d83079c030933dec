package runtimehook

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
)

var (
	java7Files  = []string{"bin/java", "jre/lib/amd64/libjava.so", "jre/lib/amd64/libinstrument.so"}
	java8Files  = []string{"bin/java", "jre/lib/amd64/libjava.so", "jre/lib/amd64/libinstrument.so", "jre/lib/tzdb.dat"}
	java21Files = []string{"bin/java", "lib/libjava.so", "lib/libinstrument.so", "lib/tzdb.dat"}
	// jlinkFiles are those of a runtime without the module java.instrument.
	jlinkFiles = []string{"bin/java", "lib/libjava.so", "lib/tzdb.dat"}
)

// javaHomes has the files of each Java, by its directory.
type javaHomes map[string][]string

func (homes javaHomes) write(t *testing.T) (root string) {
	root = t.TempDir()
	for home, names := range homes {
		for _, name := range names {
			name = filepath.Join(root, home, name)
			require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
			require.NoError(t, os.WriteFile(name, nil, 0o644))
		}
	}
	return root
}

func javaSpec(t *testing.T, homes javaHomes, environment ...string) *specs.Spec {
	return &specs.Spec{
		Root:    &specs.Root{Path: homes.write(t)},
		Process: &specs.Process{Args: []string{"start"}, Cwd: "/", Env: environment},
	}
}

// javaOptionsFor returns JAVA_TOOL_OPTIONS as the container gets it.
func javaOptionsFor(t *testing.T, spec *specs.Spec) string {
	setup, err := For(spec)
	require.NoError(t, err)
	return setup.getenv(javaOptions)
}

func TestJavaAgentIsAddedOnlyIfEveryJVMCanLoadIt(t *testing.T) {
	for name, c := range map[string]struct {
		homes       javaHomes
		environment []string
		want        string
	}{
		"no Java":                    {},
		"a distribution's":           {homes: javaHomes{"usr/lib/jvm/21": java21Files}, want: agentOption},
		"Java 8":                     {homes: javaHomes{"opt/java/openjdk": java8Files}, want: agentOption},
		"in PATH":                    {homes: javaHomes{"a/b": java21Files}, environment: []string{"PATH=/bin:/a/b/bin"}, want: agentOption},
		"in JAVA_HOME":               {homes: javaHomes{"a/b": java21Files}, environment: []string{"JAVA_HOME=/a/b"}, want: agentOption},
		"one that nothing names":     {homes: javaHomes{"a/b": java21Files}},
		"Java 7":                     {homes: javaHomes{"usr/lib/jvm/7": java7Files}},
		"made by jlink":              {homes: javaHomes{"opt/java": jlinkFiles}},
		"a JDK and one by jlink":     {homes: javaHomes{"usr/lib/jvm/21": java21Files, "opt/app/lib/runtime": jlinkFiles}},
		"debug symbols":              {homes: javaHomes{"usr/lib/jvm/21": java21Files, "usr/lib/debug/21": {"lib/libjava.so"}}, want: agentOption},
		"only a script named java":   {homes: javaHomes{"usr": {"bin/java"}}, environment: []string{"PATH=/usr/bin"}},
		"a script that starts a JVM": {homes: javaHomes{"usr": {"bin/java"}, "a/b": java21Files}, environment: []string{"PATH=/usr/bin"}, want: agentOption},
		"its own system class loader": {
			homes: javaHomes{"usr/lib/jvm/21": java21Files}, environment: []string{"JAVA_OPTS=-Xmx1g -Djava.system.class.loader=Own"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want, javaOptionsFor(t, javaSpec(t, c.homes, c.environment...)))
		})
	}
}

func TestJavaIsFoundByTheCommand(t *testing.T) {
	spec := javaSpec(t, javaHomes{"app/runtime": java21Files})
	spec.Process.Cwd = "/app"
	spec.Process.Args = []string{"runtime/bin/launcher"}
	require.Equal(t, agentOption, javaOptionsFor(t, spec))
}

func TestJavaAgentIsLeftOutForOptionsInTheCommandsFiles(t *testing.T) {
	for _, command := range [][]string{{"start"}, {"sh", "/app/start"}, {"java", "@app/start"}} {
		spec := javaSpec(t, javaHomes{"opt/java": java21Files, "app": {"start"}}, "PATH=/bin:/app")
		spec.Process.Args = command
		require.Equal(t, agentOption, javaOptionsFor(t, spec), command)
		require.NoError(t, os.WriteFile(spec.Root.Path+"/app/start", []byte("-XX:+AutoCreateSharedArchive\n"), 0o644))
		require.Empty(t, javaOptionsFor(t, spec), command)
	}
}

func TestPipesInAJavaCommandAreNotOpened(t *testing.T) {
	spec := javaSpec(t, javaHomes{"opt/java": java21Files})
	require.NoError(t, syscall.Mkfifo(spec.Root.Path+"/pipe", 0o644))
	spec.Mounts = []specs.Mount{{Destination: "/mounted", Type: "bind", Source: spec.Root.Path + "/pipe"}}
	spec.Process.Args = []string{"java", "/pipe", "/mounted"}
	require.Equal(t, agentOption, javaOptionsFor(t, spec))
}

func TestJavaInAVolumeCounts(t *testing.T) {
	optionsWith := func(image javaHomes, inVolume []string) string {
		spec := javaSpec(t, image, "PATH=/")
		require.NoError(t, os.Symlink("/volume/jdk/bin/java", spec.Root.Path+"/java"))
		spec.Mounts = []specs.Mount{{Destination: "/volume", Type: "bind", Source: javaHomes{"jdk": inVolume}.write(t)}}
		return javaOptionsFor(t, spec)
	}
	require.Equal(t, agentOption, optionsWith(nil, java21Files))
	require.Empty(t, optionsWith(javaHomes{"usr/lib/jvm/21": java21Files}, jlinkFiles))
}

func TestLinksToJavaStayInsideTheContainer(t *testing.T) {
	outside := javaHomes{"jdk": java21Files}.write(t)
	spec := javaSpec(t, javaHomes{"opt": {"file"}}, "JAVA_HOME=/opt/java")
	require.NoError(t, os.Symlink(outside+"/jdk", spec.Root.Path+"/opt/java"))
	require.Empty(t, javaOptionsFor(t, spec))
}

func TestJavaAgentComesBeforeThePodsOwnOptions(t *testing.T) {
	const own = "-javaagent:/own.jar -Xmx1g"
	spec := javaSpec(t, javaHomes{"opt/java": java21Files}, javaOptions+"="+own)
	require.Equal(t, agentOption+" "+own, javaOptionsFor(t, spec))
}

func TestJavaAgentDoesNotCostJava8ThePodsOwnOptions(t *testing.T) {
	for _, own := range []string{"-Dlong=" + strings.Repeat("x", 1000), strings.Repeat("-Da=b ", 64)} {
		require.Equal(t, own, javaOptionsFor(t, javaSpec(t, javaHomes{"opt/java": java8Files}, javaOptions+"="+own)))
		require.Equal(t, agentOption+" "+own, javaOptionsFor(t, javaSpec(t, javaHomes{"opt/java": java21Files}, javaOptions+"="+own)))
	}
}
