package selftest

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/internal/thread"
)

// question is any line but the secret. A server that had lost its memory would echo it.
const question = "what do you remember?"

// client is a connection to the server.
type client struct {
	conn *net.TCPConn
}

func connect(ctx context.Context, network *network) (*client, error) {
	var conn *net.TCPConn
	err := thread.Join(network.path(), func() (err error) {
		conn, err = new(net.Dialer).DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.MustParseAddrPort(serverAddress))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("connect to the server: %w", err)
	}
	return &client{conn: conn}, nil
}

func (c *client) close() { _ = c.conn.Close() }

// expect sends a line and checks the answer.
func (c *client) expect(ctx context.Context, line, want string) error {
	stop := context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Now()) })
	defer stop()
	if _, err := fmt.Fprintln(c.conn, line); err != nil {
		return fmt.Errorf("write to the server: %w", cmp.Or(ctx.Err(), err))
	}
	answer, err := bufio.NewReader(io.LimitReader(c.conn, maxLineBytes)).ReadString('\n')
	if err != nil {
		return fmt.Errorf("read the server's answer: %w", cmp.Or(ctx.Err(), err))
	}
	if answer != want+"\n" {
		return fmt.Errorf("the server has lost its memory: it answered %q, not %q", answer, want)
	}
	return nil
}

// bothEnds returns the connection as the client and the server see it.
func (c *client) bothEnds() []nethold.Connection {
	ours := nethold.Connection{
		Local:  netip.MustParseAddrPort(c.conn.LocalAddr().String()),
		Remote: netip.MustParseAddrPort(serverAddress),
	}
	return []nethold.Connection{ours, ours.Reverse()}
}
