package main

import "slices"

// summary is the part of the results that the manual shows: what someone who chooses a kit would ask.
func (all results) summary() string {
	shown := map[string][]metric{
		"plain":         {writes, seconds, restartWrites},
		"children":      {writes, seconds, heap, restartTime},
		"declared":      {writes, seconds},
		"track":         {heap},
		"steady":        {medianWait, tailWait},
		"1k":            {seconds, heap},
		"10k":           {seconds, heap},
		"listed-100k":   {processor, peakHeap, heap},
		"streamed-100k": {processor, peakHeap},
	}
	var live, mocked table
	live.head("case", "figure", string(usual), string(tuned), string(kit))
	mocked.head("restart", "figure", string(bare), string(kit))
	for _, r := range all {
		t, columns := &live, allStyles
		if r.mocked {
			t, columns = &mocked, []style{bare, kit}
		}
		for i, m := range shown[r.name] {
			cells := []string{"", m.name}
			if i == 0 {
				cells[0] = "`" + r.name + "`"
			}
			for _, how := range columns {
				if cells = append(cells, ""); slices.Contains(r.styles, how) {
					cells[len(cells)-1] = r.spread(how, m).text(m.format)
				}
			}
			t.row(cells...)
		}
	}
	return live.String() + "\n" + mocked.String()
}
