package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// FreePort chooses from these ports, which lie below the range that the kernel uses for outgoing connections.
const (
	firstPort = 12000
	portCount = 20000
)

// reserved keeps the UDP sockets of FreePort from being closed by the garbage collector.
var reserved struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort returns a loopback TCP port that no other test will take, even while its server is being restarted.
// To reserve it, this process keeps the UDP port of the same number bound, and other test processes pass over such ports.
func FreePort() int {
	const attempts = 10000
	for range attempts {
		port := firstPort + rand.IntN(portCount)
		if reserve(port) {
			return port
		}
	}
	panic("no loopback port is free")
}

func reserve(port int) bool {
	reservation, err := net.ListenPacket("udp", loopback(port))
	if err != nil {
		return false
	}
	listener, err := net.Listen("tcp", loopback(port))
	if err != nil {
		_ = reservation.Close()
		return false
	}
	_ = listener.Close()

	reserved.Lock()
	defer reserved.Unlock()
	reserved.sockets = append(reserved.sockets, reservation)
	return true
}

func loopback(port int) string {
	return fmt.Sprintf("127.0.0.1:%d", port)
}
