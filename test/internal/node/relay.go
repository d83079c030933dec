package node

import (
	"context"
	"io"
	"net"
)

// Relay passes the connections to an address on to a Unix socket, until ctx ends.
func Relay(ctx context.Context, network, address, socket string) error {
	listener, err := net.Listen(network, address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			connect(client, socket)
		}
	}()
	return nil
}

func connect(client net.Conn, socket string) {
	server, err := net.Dial("unix", socket)
	if err != nil {
		_ = client.Close()
		return
	}
	go copyAndClose(server, client)
	go copyAndClose(client, server)
}

// copyAndClose reports no error: each end sees its connection close.
func copyAndClose(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}
