mode: Reconcile
namespace: kube-system
