package memconfig

// Plugin is the name of an admission plugin of kube-apiserver.
type Plugin string

// The plugins that memcluster has.
const (
	CertificateApproval Plugin = "CertificateApproval"
	CertificateSigning  Plugin = "CertificateSigning"
	ClaimResize         Plugin = "PersistentVolumeClaimResize"
	DefaultIngressClass Plugin = "DefaultIngressClass"
	DefaultStorageClass Plugin = "DefaultStorageClass"
	DefaultTolerations  Plugin = "DefaultTolerationSeconds"
	MutatingWebhooks    Plugin = "MutatingAdmissionWebhook"
	NamespaceLifecycle  Plugin = "NamespaceLifecycle"
	OwnerPermissions    Plugin = "OwnerReferencesPermissionEnforcement"
	Priority            Plugin = "Priority"
	RuntimeClass        Plugin = "RuntimeClass"
	ServiceAccount      Plugin = "ServiceAccount"
	StorageProtection   Plugin = "StorageObjectInUseProtection"
	TaintNodes          Plugin = "TaintNodesByCondition"
	ValidatingWebhooks  Plugin = "ValidatingAdmissionWebhook"
)

// AllPlugins lists the plugins that memcluster has.
var AllPlugins = []Plugin{
	CertificateApproval, CertificateSigning, ClaimResize, DefaultIngressClass, DefaultStorageClass, DefaultTolerations, MutatingWebhooks,
	NamespaceLifecycle, OwnerPermissions, Priority, RuntimeClass, ServiceAccount, StorageProtection, TaintNodes, ValidatingWebhooks,
}

// Plugins switches plugins on or off. One that is not named is as under envtest.
type Plugins map[Plugin]bool

// On reports whether a plugin runs.
func (p Plugins) On(plugin Plugin) bool {
	if on, named := p[plugin]; named {
		return on
	}
	return plugin != ServiceAccount && plugin != OwnerPermissions
}
