// Package contract has no code. Its tests hold the project to its promises: the
// docs compile, the module installs, and names and stored marks do not change.
package contract
