"""The real engine on a simulated clock, with a stand-in for the cloud and the kubelets."""
