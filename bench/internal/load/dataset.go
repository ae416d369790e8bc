package load

import "fmt"

// A Dataset is a workload that has been seeded.
type Dataset struct {
	// Totals are those of all its records.
	Totals Totals

	generator generator
}

// CheckPrefixes returns an error unless each element of consumed has the totals of the first records of the partition with
// its index. It verifies a run that ended before the end of the log.
func (d Dataset) CheckPrefixes(consumed []Totals) error {
	for i, totals := range consumed {
		partition := int32(i)
		recordCount := min(totals.Records, d.generator.RecordsIn(partition))
		if err := totals.Check(d.generator.computePrefixTotals(partition, recordCount)); err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
	}
	return nil
}
