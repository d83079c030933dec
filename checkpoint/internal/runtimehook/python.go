package runtimehook

func (s *Setup) addPython() {}
