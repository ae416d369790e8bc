package e2e_test

import (
	"flag"
	"log"
	"os"
	"testing"
)

// TestMain runs a group member instead of the tests if childEnvVar is set.
func TestMain(m *testing.M) {
	if encodedParams, isChild := os.LookupEnv(childEnvVar); isChild {
		os.Exit(runChild(encodedParams))
	}
	if err := flag.Set("test.parallel", "18"); err != nil { // the tests mostly wait; a command-line flag overrides this
		log.Fatal(err)
	}
	os.Exit(m.Run())
}
