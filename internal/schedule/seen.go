package schedule

import "github.com/ctrlkit/ctrlkit/internal/version"

// seen holds the versions that an object's last pass has dealt with. Its own is
// kept apart, so that an object with no other subject needs no map.
type seen struct {
	own    string
	others map[string]string
}

func (e *entry) lastSeen(subject string) (resourceVersion string, ok bool) {
	if subject == string(e.uid) {
		return e.seen.own, e.seen.own != ""
	}
	resourceVersion, ok = e.seen.others[subject]
	return resourceVersion, ok
}

func (e *entry) hasSeen(subject, resourceVersion string) bool {
	last, _ := e.lastSeen(subject)
	return version.Covers(last, resourceVersion)
}

func (e *entry) see(subject, resourceVersion string) {
	switch {
	case subject == string(e.uid):
		e.seen.own = resourceVersion
	case e.seen.others == nil:
		e.seen.others = map[string]string{subject: resourceVersion}
	default:
		e.seen.others[subject] = resourceVersion
	}
}
