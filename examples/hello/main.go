// Hello sends one message by RDMA, and receives it.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/weft-rdma/weft/fabric"
)

func main() {
	ctx := context.Background()
	listener := must(fabric.Listen("roce://127.0.0.1:0")) // or iwarp://, or shm://
	defer listener.Close()

	go func() {
		client := must(fabric.Dial(ctx, listener.URL()))
		defer client.Close()
		if err := client.Send(ctx, []byte("hello, RDMA")); err != nil {
			log.Fatal(err)
		}
	}()

	server := must(listener.Accept(ctx))
	defer server.Close()
	buffer := make([]byte, 64)
	fmt.Printf("%s\n", buffer[:must(server.Recv(ctx, buffer))])
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
