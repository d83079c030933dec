// Stands for an agent that the pod loads with NODE_OPTIONS.
console.log("the pod's own option works");
