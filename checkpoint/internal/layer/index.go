package layer

import (
	"archive/tar"
	"context"
	"io"
	"iter"
	"maps"
	"os"
	"time"
)

// Index answers questions about the files in a volume's archive, which must stay open.
type Index struct {
	archive  *os.File
	files    map[string]*indexedFile
	digester digester
}

// indexedFile is shared by the names that are hard links to each other.
type indexedFile struct {
	entry *entry
	// dataStart is where the entry's extents begin in the archive.
	dataStart int64
	isLinked  bool
}

// NewIndex reads only the headers.
func NewIndex(ctx context.Context, archive *os.File) (*Index, error) {
	entries, err := newDecoder(archive, Volume)
	if err != nil {
		return nil, err
	}
	index := &Index{archive: archive, files: map[string]*indexedFile{}}
	err = entries.forEach(ctx, func(e *entry) error {
		if e.kind == tar.TypeLink {
			index.files[e.name] = index.files[e.target]
			index.files[e.name].isLinked = true
			return nil
		}
		e.xattrs = nil // They may be large, and no digest has them.
		index.files[e.name] = &indexedFile{entry: e, dataStart: entries.position}
		return nil
	})
	return index, err
}

// Names returns every name in the archive, in no order.
func (x *Index) Names() iter.Seq[string] { return maps.Keys(x.files) }

// Has reports whether the archive has a name. The other methods take only such names.
func (x *Index) Has(name string) bool { return x.files[name] != nil }

// IsLinked reports whether the file has another name too.
func (x *Index) IsLinked(name string) bool { return x.files[name].isLinked }

// Modified returns the time of the file's last change.
func (x *Index) Modified(name string) time.Time {
	return time.Unix(x.files[name].entry.modified.Unix())
}

// Digest returns what a Listing would have for the file once it is unpacked.
func (x *Index) Digest(ctx context.Context, name string) (string, error) {
	file := x.files[name]
	data := io.NewSectionReader(x.archive, file.dataStart, dataBytes(file.entry.extents))
	return x.digester.digest(ctx, file.entry, func(extent) io.Reader { return data })
}
