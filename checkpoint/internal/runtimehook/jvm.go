package runtimehook

func (s *Setup) addJVM() error { return nil }
