package upload

import (
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// minMappedSize is the least that is worth mapping. Fewer bytes are copied faster.
const minMappedSize = 1 << 20

// WithMapped gives use a range of data straight from the page cache, which saves copying it. use must not keep the bytes.
//
// It reports whether that worked. It does not if data is no file, or if the file is too short or cannot be read, and use
// may then have been cut off anywhere. The caller reads the range in the usual way instead, which names any error.
func WithMapped(data *io.SectionReader, offset, size int64, use func([]byte)) (worked bool) {
	file, position := underlyingFile(data)
	if file == nil || size < minMappedSize || offset+size > data.Size() {
		return false
	}
	position += offset
	skipped := position % int64(os.Getpagesize())
	mapped, err := mapFile(file, position-skipped, skipped+size)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(mapped) }() // It fails only for a range that is not mapped.

	if !survivesFaults(func() { use(mapped[skipped:]) }) {
		return false
	}
	// A file that ends within the last page gives zeros for the rest of it, and no fault.
	info, err := file.Stat()
	return err == nil && info.Size() >= position+size
}

func mapFile(file *os.File, position, size int64) (mapped []byte, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	closedErr := raw.Control(func(fd uintptr) {
		mapped, err = unix.Mmap(int(fd), position, int(size), unix.PROT_READ, unix.MAP_SHARED|mapPopulate)
	})
	if closedErr != nil {
		return nil, closedErr
	}
	return mapped, err
}

// survivesFaults reports whether run ended without touching a page that the kernel could not provide.
func survivesFaults(run func()) (survived bool) {
	wasSet := debug.SetPanicOnFault(true)
	defer debug.SetPanicOnFault(wasSet)
	defer func() {
		cause := recover()
		if _, isFault := cause.(interface{ Addr() uintptr }); cause != nil && !isFault {
			panic(cause)
		}
	}()
	run()
	return true
}
