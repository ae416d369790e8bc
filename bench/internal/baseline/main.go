// Baseline is the child process of the baseline clients. The benchmark builds it against an earlier commit of the library.
package main

import (
	"log"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
)

func main() {
	client.RunJobIfChild()
	log.Fatal("this command runs only as a child process of the benchmark")
}
