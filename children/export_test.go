package children

import "github.com/ctrlkit/ctrlkit/internal/link"

// Remembered counts the names that a set has a record of, within a pass.
func Remembered(req link.Request, set string) int {
	stored, _ := link.PassOf(req).Memory().Load(memoryKey{set})
	return len(stored.(*memory).records)
}
