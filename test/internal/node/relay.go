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
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			back, err := net.Dial("unix", socket)
			if err != nil {
				_ = front.Close()
				continue
			}
			go func() { _, _ = io.Copy(back, front); _ = back.Close() }()
			go func() { _, _ = io.Copy(front, back); _ = front.Close() }()
		}
	}()
	return nil
}
