package children

import (
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Remembered counts the names that a set has a record of, within a pass.
func Remembered(req link.Request, set string) int {
	return len(object.Recall[memories](link.RecordOf(req))[set].records)
}
