package partial

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
)

// Server is the downloader's side.
type Server struct {
	dir      string
	listener *net.UnixListener
	// maps are by the path of their file.
	maps map[string]*os.File

	// readers ends, with the reason as its cause, when no more will come.
	readers    context.Context
	endReaders context.CancelCauseFunc
	serving    sync.WaitGroup
}

// Listen makes an empty map for each of the files. want is called with what a reader asks for, and must not wait for it.
func Listen(dir string, files []format.File, want func(path string, e format.Extent)) (*Server, error) {
	s := &Server{dir: dir, maps: map[string]*os.File{}}
	s.readers, s.endReaders = context.WithCancelCause(context.Background())
	for _, f := range files {
		arrived, err := os.OpenFile(filepath.Join(dir, f.Path+mapSuffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return nil, err
		}
		s.maps[f.Path] = arrived
		if err := arrived.Truncate((f.Size + BlockBytes - 1) / BlockBytes); err != nil {
			return nil, err
		}
	}
	err := withSocketAddress(dir, func(address *net.UnixAddr) (err error) {
		s.listener, err = net.ListenUnix("unix", address)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.listener.SetUnlinkOnClose(false) // Its address means something else by then.
	s.serving.Go(func() {
		for {
			conn, err := s.listener.Accept()
			if err != nil {
				return
			}
			s.serving.Go(func() { s.serve(conn, want) })
		}
	})
	return s, nil
}

func (s *Server) serve(conn net.Conn, want func(string, format.Extent)) {
	defer conn.Close()
	stop := context.AfterFunc(s.readers, func() {
		fmt.Fprintf(conn, "%.*s", maxReasonBytes, context.Cause(s.readers).Error())
		_ = conn.Close()
	})
	defer stop()
	in := bufio.NewReader(conn)
	path, err := in.ReadString('\n')
	for err == nil {
		var e format.Extent
		if err = binary.Read(in, binary.NativeEndian, &e); err == nil {
			want(strings.TrimSuffix(path, "\n"), e)
		}
	}
}

// MarkArrived is called once an extent has been written. Only the blocks that it covers whole count.
func (s *Server) MarkArrived(path string, e format.Extent) error {
	arrived := s.maps[path]
	first := (e.Offset + BlockBytes - 1) / BlockBytes
	count := e.End()/BlockBytes - first
	if arrived == nil || count <= 0 {
		return nil
	}
	_, err := arrived.WriteAt(bytes.Repeat([]byte{1}, int(count)), first)
	return err
}

// Revoke marks every block as missing again, for files that have turned out to be damaged.
func (s *Server) Revoke() (err error) {
	for _, arrived := range s.maps {
		size, seekErr := arrived.Seek(0, io.SeekEnd)
		_, writeErr := arrived.WriteAt(make([]byte, size), 0)
		err = errors.Join(err, seekErr, writeErr)
	}
	return err
}

// Close tells the readers why no more will come. Those that have all they need go on.
func (s *Server) Close(reason error) {
	_ = s.listener.Close()
	s.endReaders(reason)
	s.serving.Wait()
}

// Remove takes the maps and the socket out of the directory.
func (s *Server) Remove() error {
	err := os.Remove(filepath.Join(s.dir, socketName))
	for _, arrived := range s.maps {
		err = errors.Join(err, arrived.Close(), os.Remove(arrived.Name()))
	}
	return err
}
