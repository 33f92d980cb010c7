// Takes etcd's own Go client through its concurrency package: smoke HOST:PORT.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

const workers, rounds = 4, 20

var ctx = context.Background()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func read(client *clientv3.Client, key string) string {
	return string(must(client.Get(ctx, key)).Kvs[0].Value)
}

func plusOne(text string) string {
	return strconv.Itoa(must(strconv.Atoi(text)) + 1)
}

func race(client *clientv3.Client, key string, add func(*concurrency.Session)) {
	must(client.Put(ctx, key, "0"))
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			session := must(concurrency.NewSession(client))
			for range rounds {
				add(session)
			}
			check(session.Close())
		})
	}
	group.Wait()
	fmt.Println(key, read(client, key))
}

func elect(client *clientv3.Client) {
	first, second := must(concurrency.NewSession(client)), must(concurrency.NewSession(client))
	leaders := concurrency.NewElection(second, "vote").Observe(ctx)
	election := concurrency.NewElection(first, "vote")
	check(election.Campaign(ctx, "first"))
	fmt.Println("leader", string((<-leaders).Kvs[0].Value))
	go func() { check(concurrency.NewElection(second, "vote").Campaign(ctx, "second")) }()
	check(election.Proclaim(ctx, "still-first"))
	fmt.Println("leader", string((<-leaders).Kvs[0].Value))
	check(first.Close())
	fmt.Println("leader", string((<-leaders).Kvs[0].Value))
}

func main() {
	client := must(clientv3.New(clientv3.Config{Endpoints: os.Args[1:]}))
	check(client.Sync(ctx))
	race(client, "locked", func(session *concurrency.Session) {
		mutex := concurrency.NewMutex(session, "mutex")
		check(mutex.Lock(ctx))
		must(client.Put(ctx, "locked", plusOne(read(client, "locked"))))
		check(mutex.Unlock(ctx))
	})
	race(client, "transacted", func(*concurrency.Session) {
		must(concurrency.NewSTM(client, func(stm concurrency.STM) error {
			stm.Put("transacted", plusOne(stm.Get("transacted")))
			return nil
		}))
	})
	elect(client)
}
