package server

import (
	"context"
	"io"

	"github.com/cri-shim/cri-shim/server/internal/warm"
)

// DownloadCommand is the one argument with which a Server starts its own program again, if WarmStarts has StartWhileDownloading.
const DownloadCommand = warm.DownloadCommand

// Download is what the program must then run, with its standard input and output.
func Download(ctx context.Context, in io.Reader, out io.Writer) error {
	return warm.Download(ctx, in, out)
}

func (s *Server) isPullingImages() bool {
	running, waiting := s.pulls.Load()
	return running+waiting > 0
}
