package ready

import (
	"context"
	"fmt"
	"io"
)

// Answer is that to a Call.
type Answer struct {
	Status int
	// Body is only its start.
	Body []byte
}

// Call makes the request of an HTTP or HTTPS signal once, for its effect. Unlike a look it waits
// for the end of the answer, for as long as ctx allows. No error quotes the request's path.
func (p *Prober) Call(ctx context.Context, ports []NamedPort, maxBodyBytes int64) (Answer, error) {
	port, err := p.signal.resolve(ports)
	if err != nil {
		return Answer{}, err
	}
	conn := p.connect(ctx, port)
	if conn == nil {
		return Answer{}, fmt.Errorf("nothing listens on port %d", port)
	}
	defer conn.Close()
	resp, err := send(ctx, conn, p.signal.kind, p.signal.path, p.signal.probe)
	if err != nil {
		// The error may quote any amount of what the server sent.
		return Answer{}, fmt.Errorf("port %d gives no %s answer: %.200q", port, p.signal.kind.protocol(), err.Error())
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxBodyBytes))
	if err == nil {
		_, err = io.Copy(io.Discard, resp.Body)
	}
	if err != nil {
		return Answer{}, fmt.Errorf("the answer from port %d breaks off: %.200q", port, err.Error())
	}
	return Answer{Status: resp.StatusCode, Body: body}, nil
}
