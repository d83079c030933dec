package layer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// header is a ustar block that has been read, and the PAX records that override its fields.
type header struct {
	block   []byte
	records map[string]string
	// storedBytes is how much of the archive follows the block, padding aside.
	storedBytes int64
	// isInvalid is set once a field could not be parsed.
	isInvalid bool
}

// entry parses all but the size and the extents.
func (h *header) entry() (*entry, error) {
	e := &entry{
		name:     h.name(),
		kind:     h.kind(),
		target:   cmp.Or(h.records[targetRecord], h.text(targetField)),
		mode:     uint32(h.octal(modeField) & 0o7777),
		uid:      uint32(h.number(uidField, uidRecord, math.MaxUint32)),
		gid:      uint32(h.number(gidField, gidRecord, math.MaxUint32)),
		modified: h.modified(),
	}
	if e.kind == tar.TypeDir {
		e.name = strings.TrimSuffix(e.name, "/")
	}
	for record, value := range h.records {
		key, isXattr := strings.CutPrefix(record, xattrRecord)
		if !isXattr {
			continue
		}
		if e.xattrs == nil {
			e.xattrs = map[string]string{}
		}
		e.xattrs[key] = value
	}
	if h.isInvalid || strings.ContainsRune(e.name, 0) || strings.ContainsRune(e.target, 0) {
		return nil, errBadHeader
	}
	return e, nil
}

func (h *header) kind() byte { return kindField.of(h.block)[0] }

func (h *header) isSparse() bool {
	for record := range h.records {
		if strings.HasPrefix(record, sparseRecord) {
			return true
		}
	}
	return false
}

func (h *header) name() string {
	name := h.text(nameField)
	if prefix := h.text(prefixField); prefix != "" {
		name = prefix + "/" + name
	}
	return cmp.Or(h.records[sparseNameRecord], h.records[pathRecord], name)
}

func (h *header) text(f field) string {
	text, _, _ := bytes.Cut(f.of(h.block), []byte{0})
	return string(text)
}

func (h *header) octal(f field) int64 {
	value, err := strconv.ParseUint(cmp.Or(strings.Trim(h.text(f), " "), "0"), 8, 63)
	h.isInvalid = h.isInvalid || err != nil
	return int64(value)
}

func (h *header) number(f field, record string, maxValue int64) int64 {
	text := h.records[record]
	if text == "" {
		return h.octal(f)
	}
	value, err := strconv.ParseInt(text, 10, 64)
	h.isInvalid = h.isInvalid || err != nil || value < 0 || value > maxValue
	return value
}

// modified takes the fraction of a second from the record if it has one, as in archives of format version 1.
func (h *header) modified() unix.Timespec {
	const digits, second = 9, 1_000_000_000
	modified := unix.Timespec{Sec: h.octal(secondsField), Nsec: h.octal(nanosecondsField)}
	h.isInvalid = h.isInvalid || modified.Nsec >= second
	record := h.records[timeRecord]
	if record == "" {
		return modified
	}
	whole, fraction, hasFraction := strings.Cut(record, ".")
	seconds, secondsErr := strconv.ParseInt(whole, 10, 64)
	nanoseconds, fractionErr := strconv.ParseUint((fraction + "000000000")[:digits], 10, 32)
	h.isInvalid = h.isInvalid || secondsErr != nil || fractionErr != nil
	switch {
	case !hasFraction:
		return unix.Timespec{Sec: seconds, Nsec: modified.Nsec}
	case strings.HasPrefix(whole, "-") && nanoseconds > 0:
		return unix.Timespec{Sec: seconds - 1, Nsec: second - int64(nanoseconds)}
	}
	return unix.Timespec{Sec: seconds, Nsec: int64(nanoseconds)}
}
