package web

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yarder-project/yarder/internal/storage/store"
)

type bodyKey struct{}

// Sending says that the PUT under the returned context carries exactly body. A body that lies in a file can then be sent
// without a copy. It has to travel in the context, because an SDK wraps the request's own body beyond recognition.
func Sending(ctx context.Context, body store.Body) context.Context {
	if body.File == nil {
		return ctx
	}
	return context.WithValue(ctx, bodyKey{}, body)
}

// outgoing returns what the transport reads in place of a request's body.
func outgoing(request *http.Request) io.ReadCloser {
	ctx := request.Context()
	body, inFile := ctx.Value(bodyKey{}).(store.Body)
	// The SDK may send other requests under the same context, for example to get credentials.
	if inFile && request.Method == http.MethodPut && request.ContentLength == body.Size {
		section := body.Open()
		return &fileBody{
			Reader:  store.Outgoing(ctx, section),
			Closer:  request.Body,
			ctx:     ctx,
			body:    body,
			section: section,
		}
	}
	return meteredBody{Reader: store.Outgoing(ctx, request.Body), Closer: request.Body}
}

type meteredBody struct {
	io.Reader
	io.Closer
}

// A fileBody is a request's body that lies in a file. It can be read as usual, or given to the kernel by sendTo.
type fileBody struct {
	io.Reader
	io.Closer
	ctx     context.Context
	body    store.Body
	section *io.SectionReader // what Reader reads from
}

// sendTo sends as much of the body as sendfile(2) will, and leaves the Reader at the first byte that was not sent.
// It does not report a failure of sendfile. The caller copies the rest, which either works or meets the same failure.
func (b *fileBody) sendTo(conn *net.TCPConn) (sent int64, err error) {
	socket, socketErr := conn.SyscallConn()
	file, fileErr := b.body.File.SyscallConn()
	alreadyRead, _ := b.section.Seek(0, io.SeekCurrent)
	if socketErr != nil || fileErr != nil || alreadyRead > 0 {
		return 0, nil //nolint:nilerr // the caller copies all of the body
	}

	for sent < b.body.Size {
		length := min(store.MaxSend, b.body.Size-sent)
		err = store.Send(b.ctx, int(length))
		if err != nil {
			break
		}

		var n int64
		n, err = sendRange(socket, file, b.body.Position+sent, length)
		sent += n
		if err != nil || n < length {
			break
		}
	}
	_, _ = b.section.Seek(sent, io.SeekStart) // This cannot fail, since sent is not negative.
	return sent, err
}

// sendRange sends length bytes of file from position, and waits whenever the socket's buffer is full.
// It stops early, with no error, if sendfile fails in any other way or the file ends.
func sendRange(socket, file syscall.RawConn, position, length int64) (sent int64, err error) {
	// Write calls the function again each time that the socket is writable, until it returns true.
	err = socket.Write(func(socketFD uintptr) (done bool) {
		var sendErr error
		controlErr := file.Control(func(fileFD uintptr) {
			for sent < length {
				var n int
				offset := position + sent
				n, sendErr = unix.Sendfile(int(socketFD), int(fileFD), &offset, int(length-sent))
				if n <= 0 {
					return
				}
				sent += int64(n)
			}
		})
		socketIsFull := controlErr == nil && sent < length && errors.Is(sendErr, unix.EAGAIN)
		return !socketIsFull
	})
	return sent, err
}
