//go:build ignore

// Freeport prints a free loopback port from below the ephemeral range, so that
// no outgoing connection takes it while its server is being restarted.
package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"net"
)

func main() {
	var err error
	for range 100 {
		address := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 10000 + rand.IntN(22000)}
		var listener *net.TCPListener
		if listener, err = net.ListenTCP("tcp", address); err == nil {
			listener.Close()
			fmt.Println(address.Port)
			return
		}
	}
	log.Fatalf("no free port on 127.0.0.1: %v", err)
}
