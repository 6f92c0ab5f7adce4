package verbs_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weft-rdma/weft/verbs"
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

// Two queue pairs of one device connect, and one reads the other's memory.
func Example() {
	ctx := context.Background()
	device := must(verbs.Open("roce://127.0.0.1", verbs.Config{}))
	defer device.Close()
	domain := must(device.NewDomain())
	queue := must(device.NewCompletionQueue(verbs.CompletionQueueConfig{}))
	client := must(domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: queue}))
	server := must(domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: queue}))

	listener := must(device.Listen("127.0.0.1:0", verbs.ListenConfig{}))
	conn := must(client.Connect(ctx, listener.URL(), verbs.ConnConfig{}))
	must(must(listener.Next(ctx)).Accept(server, verbs.ConnConfig{}))
	check(conn.Wait(ctx))

	// A real server would send this Remote to its client.
	remote := must(domain.Register([]byte("hello, remote memory"), verbs.RemoteRead)).Remote()

	buffer := must(domain.Alloc(13, verbs.LocalWrite)).Bytes()
	check(client.PostSend(verbs.SendRequest{Op: verbs.OpRead, Buffer: buffer, Remote: remote.Slice(7, 20)}))
	check(must(queue.Wait(ctx)).Err)
	fmt.Printf("%s\n", buffer)
	// Output: remote memory
}
