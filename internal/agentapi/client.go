package agentapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// callTimeout is above the daemon's wait for an event.
const callTimeout = time.Minute

// Client calls the daemon.
type Client struct{ http *http.Client }

// NewClient returns one for the socket, whether or not the daemon listens there yet.
func NewClient(socket string) *Client {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	return &Client{http: &http.Client{Transport: transport, Timeout: callTimeout}}
}

// Transport reaches the daemon, whatever the host in a request's URL.
func (c *Client) Transport() http.RoundTripper { return c.http.Transport }

// Call posts a request to one of the paths, and returns the answer.
func Call[Answer, Request any](ctx context.Context, c *Client, path string, request Request) (answer Answer, _ error) {
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://cri-shim"+path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return answer, fmt.Errorf("call cri-shim: %w", err)
	}
	defer resp.Body.Close()
	limited := io.LimitReader(resp.Body, MaxBodyBytes)
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(limited) // The status is an error already.
		return answer, errors.New(strings.TrimSpace(string(text)))
	}
	return answer, json.NewDecoder(limited).Decode(&answer)
}
