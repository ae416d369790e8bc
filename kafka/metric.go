package kafka

// Metric is one value that a consumer pushes to the brokers that subscribe to its name (KIP-714).
type Metric struct {
	// Name is in lower case, with dots between its parts, such as "com.example.billing.invoices.total".
	Name string
	// Attributes distinguish the metrics that have the same Name.
	Attributes map[string]string
	Value      float64
	// IsCounter means that Value is a total since the consumer was created, which never decreases. Otherwise it is a gauge.
	IsCounter bool
}
