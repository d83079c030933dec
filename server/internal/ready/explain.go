package ready

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
)

// AddListeners adds where the pod does listen, to a look that could not connect.
// On the host network those would be the node's ports, which are not the pod's to know.
func (p *Prober) AddListeners(seen Result) Result {
	if seen.port == 0 || seen.Connected || p.namespace == "" {
		return seen
	}
	var ports []uint16
	var otherAddresses []string
	listeners, _ := listListeners(p.namespace) // Without them the detail is only shorter.
	for _, listener := range listeners {
		ports = append(ports, listener.Port())
		if listener.Port() == seen.port {
			otherAddresses = append(otherAddresses, listener.String())
		}
	}
	switch {
	case len(otherAddresses) > 0:
		slices.Sort(otherAddresses)
		seen.Detail = fmt.Sprintf("port %d is open only at %s, and takes no connection at the pod's address or 127.0.0.1; listen on 0.0.0.0",
			seen.port, list(slices.Compact(otherAddresses)))
		seen.LooksLikeMistake = true
	case len(ports) > 0:
		slices.Sort(ports)
		var numbers []string
		for _, port := range slices.Compact(ports) {
			numbers = append(numbers, strconv.Itoa(int(port)))
		}
		seen.Detail += ", and the pod listens on " + list(numbers)
		seen.LooksLikeMistake = true
	}
	return seen
}

// Explain returns a look's detail, with the right signal if the port speaks another protocol than the one asked for.
// It tries each on the port, which can take some seconds and may leave a line in the server's log.
func (p *Prober) Explain(ctx context.Context, seen Result) string {
	if !seen.Connected {
		return seen.Detail
	}
	asked := p.signal.kind
	spoken := p.spokenKind(ctx, seen.port)
	switch {
	case spoken == asked:
		return seen.Detail
	case spoken == kindTCP:
		return fmt.Sprintf("%s; if it speaks another protocol, write %s", seen.Detail, p.signal.as(kindTCP))
	case spoken == kindHTTPS && asked == kindGRPC:
		return fmt.Sprintf("port %d speaks TLS, and a grpc signal is sent without; write %s, or name a port without TLS", seen.port, p.signal.as(kindTCP))
	case spoken == kindHTTPS:
		return fmt.Sprintf("port %d speaks TLS; write %s", seen.port, p.signal.as(kindHTTPS))
	case spoken == kindHTTP && asked == kindHTTPS:
		return fmt.Sprintf("port %d speaks HTTP without TLS; write %s", seen.port, p.signal.as(kindHTTP))
	}
	return fmt.Sprintf("port %d speaks %s and not %s; write %s", seen.port, spoken.protocol(), asked.protocol(), p.signal.as(spoken))
}

// spokenKind returns kindTCP for a protocol that no signal has.
func (p *Prober) spokenKind(ctx context.Context, port uint16) kind {
	// TLS comes first, because many TLS servers answer plain HTTP with a 400.
	// A port may serve both HTTP and gRPC, so the one that was asked for comes next.
	kinds := []kind{kindHTTPS, kindHTTP, kindGRPC}
	if p.signal.kind == kindGRPC {
		kinds = []kind{kindHTTPS, kindGRPC, kindHTTP}
	}
	for _, candidate := range kinds {
		if p.speaks(ctx, port, candidate) {
			return candidate
		}
	}
	return kindTCP
}

func (p *Prober) speaks(ctx context.Context, port uint16, candidate kind) bool {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	conn := p.connect(ctx, port)
	if conn == nil {
		return false
	}
	defer conn.Close()
	var err error
	switch candidate {
	case kindHTTPS:
		err = tls.Client(conn, unverifiedTLS()).HandshakeContext(ctx)
		return err == nil || isTLSAlert(err)
	case kindGRPC:
		_, err = checkHealth(ctx, conn, "")
	default:
		path := ""
		if p.signal.kind.isWeb() {
			path = p.signal.path
		}
		_, err = get(ctx, conn, kindHTTP, path, p.signal.probe)
	}
	return err == nil
}

// isTLSAlert reports whether the server refused in TLS's own terms. crypto/tls has no type for that.
func isTLSAlert(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "remote error"
}
