package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

var reserved struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort returns a loopback TCP port that nothing else will take: it lies below
// the range for outgoing connections, and its UDP twin stays bound as a mark for
// other test processes.
func FreePort() int {
	for range 10000 {
		port := 12000 + rand.IntN(20000)
		address := fmt.Sprintf("127.0.0.1:%d", port)
		mark, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			_ = mark.Close()
			continue
		}
		_ = listener.Close()
		reserved.Lock()
		reserved.sockets = append(reserved.sockets, mark)
		reserved.Unlock()
		return port
	}
	panic("no loopback port is free")
}
