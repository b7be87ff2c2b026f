package tier

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// maxSocketPath is the longest path of a Unix socket on macOS, which has the lowest limit.
const maxSocketPath = 103

// listen opens the socket in a new private directory, inside the first of parents where that works.
func listen(parents ...string) (net.Listener, error) {
	var errs []error
	for _, parent := range parents {
		if !filepath.IsAbs(parent) {
			continue
		}
		dir, err := os.MkdirTemp(parent, "yarder-")
		if err != nil {
			errs = append(errs, err)
			continue
		}

		listener, err := listenAt(filepath.Join(dir, "socket"))
		if err == nil {
			return listener, nil
		}
		errs = append(errs, err, os.Remove(dir))
	}
	return nil, fmt.Errorf("find a place for the daemon's socket: %w", errors.Join(errs...))
}

func listenAt(path string) (net.Listener, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("%s is too long a path for a socket", path)
	}
	return net.Listen("unix", path)
}

// closeSocket closes the listener, which removes the socket, and then removes the socket's directory.
func (d *daemon) closeSocket() {
	_ = d.listener.Close()
	_ = os.Remove(filepath.Dir(d.listener.Addr().String()))
}
