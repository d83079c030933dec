package capture

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/compat"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// configDump is the config.dump that checkpointctl reads.
type configDump struct {
	ID           string    `json:"id"`
	Name         string    `json:"name"`
	ImageName    string    `json:"rootfsImageName"`
	ImageRef     string    `json:"rootfsImageRef"`
	Runtime      string    `json:"runtime"`
	Created      time.Time `json:"createdTime"`
	Checkpointed time.Time `json:"checkpointedTime"`
}

// describe writes the documents and fills in the manifest. The pod runs again by now.
func (c *capture) describe() (err error) {
	m := &c.manifest
	m.ID, m.Handler, m.IPs, m.LeftOut = c.intent.ID, c.pod.Status.GetRuntimeHandler(), c.pod.IPs(), c.leftOut
	m.Keys = c.Keys
	if m.Node, err = compat.ThisNode(c.criu); err != nil {
		return err
	}
	for _, v := range c.volumes {
		var root unix.Stat_t
		if err := unix.Stat(v.dir, &root); err != nil {
			return saveError(fmt.Sprintf("volume %q", v.saved.Name), err)
		}
		v.saved.Root = format.Ownership{UID: root.Uid, GID: root.Gid, Mode: root.Mode & 0o7777}
		m.Volumes = append(m.Volumes, v.saved)
	}
	for i, ctr := range c.containers {
		m.Containers = append(m.Containers, ctr.saved)
		// What no restore would accept must not be reported as saved.
		set, err := images.Open(c.images(i))
		if err == nil {
			err = compat.Images(set, ctr.Spec, ctr.mounts)
		}
		if err != nil {
			return fault.InContainer(ctr.Name(), fault.New(codes.FailedPrecondition, "it has gone beyond its own settings, so a restore would be refused: %w", err))
		}
		if c.Automatic {
			if err := ctr.checkStateless(set); err != nil {
				return fault.InContainer(ctr.Name(), err)
			}
		}
		if err := c.describeContainer(i, ctr); err != nil {
			return fault.InContainer(ctr.Name(), saveError("its description", err))
		}
	}
	return format.WriteJSON(c.intent.Output, format.PodConfigFile, c.pod.Config)
}

func (c *capture) describeContainer(i int, ctr *sourceContainer) error {
	dir := c.path(format.ContainerPath(i, ""))
	stats, err := os.ReadFile(filepath.Join(c.job(i).WorkDir, format.StatsFile))
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, format.StatsFile), stats, 0o600),
		format.WriteJSON(dir, format.SpecFile, ctr.Spec),
		format.WriteJSON(dir, format.CRIConfigFile, ctr.Config),
		format.WriteJSON(dir, format.ConfigFile, configDump{
			ID:           ctr.Status.GetId(),
			Name:         ctr.Name(),
			ImageName:    ctr.Status.GetImage().GetImage(),
			ImageRef:     ctr.saved.ImageID,
			Runtime:      ctr.RuntimeType,
			Created:      time.Unix(0, ctr.Status.GetCreatedAt()),
			Checkpointed: c.manifest.Created,
		}),
	)
}
