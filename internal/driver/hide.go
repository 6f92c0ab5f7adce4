package driver

// A HidingDomain is an adapter's Domain, to which Unwrap leads.
//
// A request names no region, but an adapter needs the key of one. So as a request
// is posted it is tied to any region that covers its buffer, and fails if that closes.
type HidingDomain interface {
	// Hide keeps later requests from being tied to region, until its next Reset. It stays
	// registered for earlier ones and for peers. A later request needs another region.
	Hide(region Region)
}

// A RenewingWindow is an adapter's Window, to which Unwrap leads.
type RenewingWindow interface {
	// Renew ends the binding of a bind that has completed, sooner than a request could, and leaves the window as new.
	// After an error it can only be closed.
	Renew() error
}
