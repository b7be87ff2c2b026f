package web

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"golang.org/x/sys/unix"

	"github.com/yarder-project/yarder/internal/storage/store"
)

type bodyKey struct{}

// Sending says that the PUT under the returned context carries exactly body. An SDK
// wraps a body beyond recognition, and one that lies in a file can go without a copy.
func Sending(ctx context.Context, body store.Body) context.Context {
	if body.File == nil {
		return ctx
	}
	return context.WithValue(ctx, bodyKey{}, body)
}

// outgoing returns what the transport reads in place of a request's body.
func outgoing(request *http.Request) io.ReadCloser {
	ctx := request.Context()
	if body, ok := ctx.Value(bodyKey{}).(store.Body); ok && request.Method == http.MethodPut && request.ContentLength == body.Size {
		section := body.Open()
		return &fileBody{store.Outgoing(ctx, section), request.Body, ctx, body, section}
	}
	return struct {
		io.Reader
		io.Closer
	}{store.Outgoing(ctx, request.Body), request.Body}
}

type fileBody struct {
	io.Reader
	io.Closer
	ctx     context.Context
	body    store.Body
	section *io.SectionReader // under the Reader
}

// sendTo sends as much as the kernel will by itself. Whatever stops it is met
// again, and reported, when the rest is read and written.
func (b *fileBody) sendTo(conn *net.TCPConn) (sent int64, err error) {
	socket, socketErr := conn.SyscallConn()
	file, fileErr := b.body.File.SyscallConn()
	if start, _ := b.section.Seek(0, io.SeekCurrent); socketErr != nil || fileErr != nil || start > 0 {
		return 0, nil //nolint:nilerr // all of it is left to be read and written
	}
	for going := true; going && err == nil && sent < b.body.Size; {
		end := min(sent+store.MaxSend, b.body.Size)
		if err = store.Send(b.ctx, int(end-sent)); err != nil {
			break
		}
		err = socket.Write(func(to uintptr) (done bool) {
			var failure error
			closed := file.Control(func(from uintptr) {
				for n := 1; n > 0 && sent < end; sent += int64(max(n, 0)) {
					n, failure = unix.Sendfile(int(to), int(from), new(b.body.Position+sent), int(end-sent))
				}
			})
			return closed != nil || sent == end || !errors.Is(failure, unix.EAGAIN)
		})
		going = sent == end
	}
	_, _ = b.section.Seek(sent, io.SeekStart) // it is inside the section
	return sent, err
}
