# The least that the operator needs. TestItSurvivesEveryFault runs under it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenant-operator
rules:
  - {apiGroups: [tenant.ctrlkit.dev], resources: [tenants], verbs: [get, list, watch, patch]}
  - {apiGroups: [tenant.ctrlkit.dev], resources: [tenants/status], verbs: [patch]}
  # Some clusters ask this of whoever sets an owner reference that blocks deletion.
  - {apiGroups: [tenant.ctrlkit.dev], resources: [tenants/finalizers], verbs: [update]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}

  # Each kind in the templates. The CRD is retained, and so is never deleted. The verbs for Secrets also read and hold a
  # kubeconfig. In another cluster, the user of that kubeconfig needs the rules from here on.
  - {apiGroups: [""], resources: [namespaces, serviceaccounts, secrets, configmaps, persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [tenant.ctrlkit.dev], resources: [dashboards], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, roles], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch, create, patch]}

  # The tenant's Role allows listing Pods, which the operator itself may not do. The server lets nobody hand out more than they
  # have, unless "escalate" allows writing such a Role and "bind" allows binding it. Whoever takes the operator over could then
  # give themselves anything in any namespace, so where you can, grant the operator the Role's own rules instead of these two.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], resourceNames: [app], verbs: [escalate, bind]}
