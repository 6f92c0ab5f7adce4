package fabric_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weft-rdma/weft/fabric"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// connect returns the two ends of a connection on loopback.
func connect(ctx context.Context) (client, server *fabric.Endpoint) {
	listener := must(fabric.Listen("roce://127.0.0.1:0"))
	defer listener.Close()
	accepted := make(chan *fabric.Endpoint)
	go func() { accepted <- must(listener.Accept(ctx)) }()
	return must(fabric.Dial(ctx, listener.URL())), <-accepted
}

func Example() {
	ctx := context.Background()
	client, server := connect(ctx)
	defer client.Close()
	defer server.Close()

	check(client.Send(ctx, []byte("hello")))
	buffer := make([]byte, 64)
	n := must(server.Recv(ctx, buffer))
	fmt.Printf("%s\n", buffer[:n])
	// Output: hello
}

// The server lends memory, and makes no call while the client uses it.
func ExampleEndpoint_Write() {
	ctx := context.Background()
	client, server := connect(ctx)
	defer client.Close()
	defer server.Close()

	region := must(server.Domain().Register([]byte("hello, ....."), fabric.RemoteWrite))
	check(server.Send(ctx, must(region.Remote().MarshalBinary())))

	encoded := make([]byte, 64)
	var remote fabric.Remote
	check(remote.UnmarshalBinary(encoded[:must(client.Recv(ctx, encoded))]))
	check(client.Write(ctx, []byte("world"), remote.Slice(7, 12)))
	check(client.Send(ctx, nil)) // arrives after the write

	must(server.Recv(ctx, nil))
	fmt.Printf("%s\n", region.Bytes())
	// Output: hello, world
}

// Many operations are under way at once, and each has one completion.
func ExampleEndpoint_Post() {
	ctx := context.Background()
	client, server := connect(ctx)
	defer client.Close()
	defer server.Close()
	counter := must(server.Domain().Alloc(8, fabric.RemoteAtomic)).Remote()

	for id := range uint64(3) {
		check(client.Post(fabric.Operation{ID: id, Op: fabric.OpFetchAdd, Remote: counter, Value: 10}))
	}
	for range 3 {
		done := must(client.Queue().Wait(ctx))
		check(done.Err)
		fmt.Println("operation", done.ID, "found", done.Value)
	}
	// Output:
	// operation 0 found 0
	// operation 1 found 10
	// operation 2 found 20
}
