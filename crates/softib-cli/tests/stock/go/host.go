// With a host's name it asks the server there what it sees. Without one it is that server.
package main

import (
	"fmt"
	"io"
	"net"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	name := must(os.Hostname())
	if len(os.Args) > 1 {
		fmt.Println(name, "has", must(must(net.InterfaceByName("eth0")).Addrs()), "on eth0")
		stream := must(net.Dial("tcp4", os.Args[1]+":7000"))
		must(must(net.Dial("udp4", os.Args[1]+":7000")).Write([]byte{0}))
		must(io.Copy(os.Stdout, stream))
		return
	}
	datagrams := must(net.ListenPacket("udp", ":7000"))
	stream := must(must(net.Listen("tcp", ":7000")).Accept())
	fmt.Fprintln(stream, name, "took TCP from", stream.RemoteAddr().(*net.TCPAddr).IP, "at", stream.LocalAddr())
	_, sender, _ := datagrams.ReadFrom(make([]byte, 1))
	fmt.Fprintln(stream, name, "took UDP from", sender.(*net.UDPAddr).IP)
}
