package selftest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
)

const (
	// serverPath is where the container has this binary. Run by that name, it is the server.
	serverPath = "/cri-shim-selftest-server"
	// serverAddress is within the container's own network namespace.
	serverAddress = "127.0.0.1:7000"
	// listening is the line that the server prints when it is.
	listening = "listening\n"

	maxLineBytes = 4096
)

// The server starts here and not in a command, so that any program that imports
// the checkpoint package can run the test.
func init() {
	if len(os.Args) == 1 && os.Args[0] == serverPath {
		fmt.Println(serve())
		os.Exit(1)
	}
}

// serve answers every line with the first line that it ever got. It returns only on failure.
func serve() error {
	var config net.ListenConfig
	// Go's listeners use Multipath TCP by default, which CRIU cannot save.
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp4", serverAddress)
	if err != nil {
		return err
	}
	go exitWhenInputEnds()
	fmt.Print(listening)

	var first sync.Once
	var remembered string
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			lines := bufio.NewScanner(conn)
			for lines.Scan() {
				first.Do(func() { remembered = lines.Text() })
				fmt.Fprintln(conn, remembered)
			}
		}()
	}
}

func exitWhenInputEnds() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}
