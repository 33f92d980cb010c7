// load ADDRESS reads|overwrites KEYS SECONDS
//
// A load from etcd's own client, over the keys that `oxbridge-bench --workload=insert` has written.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	mathrand "math/rand/v2"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const connections, inFlight, valueBytes = 16, 128, 64

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func request(client *clientv3.Client, reads bool, key, value string) {
	if !reads {
		must(client.Put(context.Background(), key, value))
	} else if kvs := must(client.Get(context.Background(), key)).Kvs; len(kvs) != 1 ||
		len(kvs[0].Value) != valueBytes {
		log.Fatalf("wrong reply for %s", key)
	}
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: load ADDRESS reads|overwrites KEYS SECONDS")
	}
	debug.SetGCPercent(1000) // it shares the machine with the server
	keys, seconds := must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4]))
	var operations atomic.Int64
	var workers sync.WaitGroup
	began := time.Now()
	for range connections {
		client := must(clientv3.New(clientv3.Config{Endpoints: os.Args[1:2]}))
		for range inFlight {
			workers.Go(func() {
				value := make([]byte, valueBytes)
				must(rand.Read(value))
				for time.Since(began) < time.Duration(seconds)*time.Second {
					key := fmt.Sprintf("/b/%09d", mathrand.IntN(keys))
					request(client, os.Args[2] == "reads", key, string(value))
					operations.Add(1)
				}
			})
		}
	}
	workers.Wait()
	fmt.Printf("{\"operations\":%d,\"per_second\":%.0f}\n", operations.Load(),
		float64(operations.Load())/time.Since(began).Seconds())
}
