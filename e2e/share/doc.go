// Package share tests share groups. Most tests run on kfake and on real Kafka, behind a proxy that injects faults:
//
//	go run ./tools/withkafka go test ./e2e/share
//
// With -long, it also kills brokers under load, and tests a quota, which takes several minutes.
package share
