package runtimehook

func (s *Setup) addNode() {}
